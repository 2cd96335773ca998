import sys

from kernmill.cli import main

sys.exit(main())
