from odet_edge.cli import main

main()
