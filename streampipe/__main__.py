from streampipe.cli import main

main()
