from skytree.cli import main

raise SystemExit(main())
