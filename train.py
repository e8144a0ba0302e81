"""Train an agent: mpirun -n 8 python train.py agent=ppo"""

import sys

from oarlock.entry.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
