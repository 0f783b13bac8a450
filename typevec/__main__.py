from typevec.support.processes import ending_quickly


def run() -> None:
    with ending_quickly():
        from typevec.cli import main

        main()


if __name__ == "__main__":
    run()
