from fedward.cli.main import main

main()
