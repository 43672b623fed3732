from .alignment import Alignment as Alignment
from .alignment import force_align as force_align
from .drafting import draft_transcript as draft_transcript
from .privacy import Deidentified as Deidentified
from .privacy import deidentify as deidentify
from .speech import find_speech as find_speech
from .sync import Sync as Sync
from .sync import synchronize as synchronize
