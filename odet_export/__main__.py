from odet_export.cli import main

main(prog_name="odet-export")
