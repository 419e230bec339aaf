from hubdesc.cli import main

main()
