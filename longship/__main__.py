from longship.cli import main

main(prog_name="longship")
