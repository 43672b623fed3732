from . import acoustics as acoustics
from . import anatomy as anatomy
from . import datasets as datasets
from . import embeddings as embeddings
from . import io as io
from . import linguistics as linguistics
from . import plotting as plotting
from . import preprocessing as preprocessing
from . import regression as regression
from . import rnnt as rnnt
from . import stats as stats
from . import transcripts as transcripts
from ._core.described import Signal as Signal
from ._core.messages import CortalignWarning as CortalignWarning
from ._report import report as report

__version__: str
