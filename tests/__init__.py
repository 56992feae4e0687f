import os

from cluster.threads import brief_spinning

os.environ.update(brief_spinning())
