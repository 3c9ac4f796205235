"""Workbooks: the table on one sheet, read and written."""
