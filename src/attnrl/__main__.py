import sys

if not sys.flags.safe_path:
    del sys.path[0]  # the working directory, from which no library may import

from attnrl.cli import main

main()
