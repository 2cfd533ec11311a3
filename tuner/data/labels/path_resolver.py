"""Resolves a label file's cell to images. It never accesses the file system."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from tuner.data.labels.directories import DirectoryInfo
from tuner.data.names import fold_case, parse_integer, stem_name
from tuner.data.sources.image_file import IMAGE_SUFFIXES, ImageFile, PathParts, get_common_prefix


class PathResolver:
    def __init__(
        self, images: Sequence[ImageFile], directories: Mapping[PathParts, DirectoryInfo]
    ) -> None:
        self._directories = directories
        self.splits = {info.split for info in directories.values()}
        self._directory_names = {fold_case(path[-1]) for path in directories if path}
        self._images_by_id: dict[str, list[ImageFile]] = defaultdict(list)
        for image in images:
            self._images_by_id[get_image_id(image.parts[-1])].append(image)

    def has_image(self, cell: str) -> bool:
        return get_image_id(_split_path(cell)[-1]) in self._images_by_id

    def get_split(self, file: ImageFile) -> str | None:
        """Return the split of the directory that contains `file`."""
        info = self._directories.get(file.parts[:-1])
        return info.split if info else None

    def resolve_path(
        self, cell: str, label_file: ImageFile, hints: Sequence[str]
    ) -> list[ImageFile]:
        """Return the images that best match `cell` of `label_file`.

        `hints` are the row's label and other cells, one of which may name the image's directory.
        """
        *directories, name = _split_path(cell)
        directories = [fold_case(directory) for directory in directories]
        matches = self._images_by_id.get(get_image_id(name), [])
        if split := self.get_split(label_file):
            matches = [image for image in matches if self.get_split(image) == split]
        # A path from another machine may have directories that do not exist here. The last one
        # must match if the data set has a directory of that name, or if the path contains "..".
        if directories and (directories[-1] in self._directory_names or ".." in directories):
            matches = [image for image in matches if _count_matching_parents(directories, image)]
        tie_breakers: list[Callable[[ImageFile], int]] = [
            lambda image: _count_matching_parents(directories, image),
            lambda image: not self._get_directory_info(image).is_excluded,
            lambda image: len(get_common_prefix([label_file.parts[:-1], image.parts[:-1]])),
            lambda image: name in (image.parts[-1], image.parts[-1].rpartition(".")[0]),
            lambda image: sum(
                stem_name(hint) in map(stem_name, self._get_directory_info(image).class_candidates)
                for hint in hints
            ),
        ]
        for get_score in tie_breakers:
            if len(matches) > 1:
                best_score = max(map(get_score, matches))
                matches = [image for image in matches if get_score(image) == best_score]
        return matches

    def _get_directory_info(self, image: ImageFile) -> DirectoryInfo:
        return self._directories[image.parts[:-1]]


def get_image_id(name: str) -> str:
    """Remove what label files often lose from a file name: case, extension and leading zeros."""
    name = fold_case(name).strip()
    if name.endswith(IMAGE_SUFFIXES):
        name = name.rpartition(".")[0]
    number = parse_integer(name)
    return name if number is None else str(number)


def _split_path(cell: str) -> list[str]:
    return [part for part in cell.replace("\\", "/").split("/") if part not in ("", ".")] or [""]


def _count_matching_parents(directories: list[str], image: ImageFile) -> int:
    parents = [fold_case(name).removesuffix(".zip") for name in image.parts[-2::-1]]
    return len(get_common_prefix([directories[::-1], parents]))
