from easyfirst.cli import main

raise SystemExit(main())
