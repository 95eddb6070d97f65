"""Downloads or exports the models that the slow tests and the benchmarks use."""

import argparse
import sys

from tools.zoo.catalogue import MODELS, select
from tools.zoo.fetch import fetch


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.zoo", description=__doc__)
    parser.add_argument("names", nargs="*", help="models, such as resnet50 or '*-dynamo' (all)")
    parser.add_argument("--list", action="store_true", help="show the models and fetch nothing")
    args = parser.parse_args()
    try:
        models = [MODELS[name] for name in select(MODELS, args.names)]
    except ValueError as error:
        parser.error(str(error))

    failed = []
    for model in models:
        if args.list:
            print(f"{model.name:28} {model.path if model.path.exists() else 'not fetched'}")
            continue
        try:
            fetch(model)
        except Exception as error:  # One model that is out of reach must not hold up the others.
            print(f"{model.name}: {error}", file=sys.stderr)
            failed.append(model.name)
    if failed:
        print(f"Could not get {', '.join(failed)}. Run this again to retry them.", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
