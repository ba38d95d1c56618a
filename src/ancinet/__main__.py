from ancinet.cli.main import main

main()
