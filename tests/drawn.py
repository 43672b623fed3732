"""Read back what a figure shows."""


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def ticks(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def band(collection, x):
    """Return the bottom and top of a filled band at each x."""
    corners = collection.get_paths()[0].vertices
    return [[end(corners[corners[:, 0] == at, 1]) for at in x] for end in (min, max)]
