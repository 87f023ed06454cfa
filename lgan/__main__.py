"""`python -m lgan`."""

from lgan.cli import main

raise SystemExit(main())
