from evalrail.cli import main

main()
