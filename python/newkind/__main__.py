"""The `newkind` command."""

import shutil
import signal
import sys
import sysconfig

from newkind import _native


def main() -> None:
    # The command listens for Ctrl-C itself, where nothing else does.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    script = shutil.which("newkind", path=sysconfig.get_path("scripts")) or sys.argv[0]
    sys.exit(_native.command(script, ["newkind", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
