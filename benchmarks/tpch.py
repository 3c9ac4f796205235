"""TPC-H tables, generated on first use."""

import subprocess
import sys
import tempfile
from pathlib import Path

DATA = Path(__file__).parent / "data"


def table(name: str, file_format: str = "parquet", scale: float = 1) -> Path:
    """The path of a table, as "csv" or "parquet"."""
    path = DATA / f"sf{scale:g}" / f"{name}.{file_format}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=DATA) as folder:
            generator = Path(sys.executable).with_name("tpchgen-cli")
            command = [generator, file_format, "-s", str(scale), "--output-dir", folder]
            subprocess.run(command, check=True, capture_output=True)
            for made in Path(folder).iterdir():  # All at once, as the generator takes seconds to start.
                made.rename(path.with_name(made.name))
    return path
