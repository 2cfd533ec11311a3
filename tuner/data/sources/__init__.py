"""Lists a file, a directory or an archive as one stream of files.

Importing this package loads only the standard library, because a repeated `report` needs only
`signature`.
"""

from tuner.data.sources.image_file import ImageFile
from tuner.data.sources.listing import list_files

__all__ = ["ImageFile", "list_files"]
