"""How far each component raises the process's resident memory, in many shapes and at ten times the rows."""
