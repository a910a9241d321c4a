from arrayfit.cli import main

main()
