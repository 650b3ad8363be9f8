from gymwire_server.cli import main

main()
