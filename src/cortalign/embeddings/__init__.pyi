from .causal import causal_lm as causal_lm
from .causal import word_surprisal as word_surprisal
from .frames import speech_layers as speech_layers
from .language import whisper_full as whisper_full
from .language import whisper_language as whisper_language
from .loading import untrained as untrained
from .speech import whisper_speech as whisper_speech
