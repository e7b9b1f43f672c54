import sys

from tt_policy_nodes.cli.main import main

sys.exit(main())
