"""Where the bundled program starts. It is also what each of its child processes runs."""

import multiprocessing

if __name__ == "__main__":
    multiprocessing.freeze_support()  # a child does its job here, and never returns
    from zonule.cli.main import main

    main()
