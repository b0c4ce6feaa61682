"""The child's entry point. It is run by its path, with its scratch folder as the argument."""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    # Loaded as a package, so that its modules' names hide none of a team's own.
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    spec = importlib.util.spec_from_file_location("connector_child", folder / "__init__.py")
    assert spec
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{spec.name}.main").main(sys.argv[1])
