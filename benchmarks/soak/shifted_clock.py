"""The command line with a wrong clock: `python -m benchmarks.soak.shifted_clock SECONDS run ...`"""

import sys
import time

import time_machine

from metadata_assets.cli import main

if __name__ == "__main__":
    time_machine.travel(time.time() + float(sys.argv.pop(1))).start()
    main()
