from lapdae.cli.app import main

main()
