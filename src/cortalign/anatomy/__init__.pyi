from .atlases import label_electrodes as label_electrodes
from .points import transform_electrodes as transform_electrodes
from .regions import distance_from as distance_from
from .regions import split_region as split_region
from .surfaces import project_electrodes as project_electrodes
from .surfaces import read_cortex as read_cortex
from .surfaces import read_surface as read_surface
