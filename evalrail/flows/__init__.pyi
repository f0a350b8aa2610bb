from .evaluation import evaluate as evaluate
from .rescoring import rescore as rescore
