"""Finds which files of a folder belong together as a pair."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hwprof.data import image_file
from hwprof.data.stereo.images import Divisor
from hwprof.data.stereo.pairs import NOC, OCC
from hwprof.errors import InputError

# The roles that a file can have in a pair, besides the ground truths `OCC` and `NOC`.
_LEFT = "left"
_RIGHT = "right"
_MASK = "mask"
_SUFFIXES = {*image_file.SUFFIXES, ".pfm", ".npy"}
_MOST_DEPTH = 4
_MOST_FOLDERS = 20_000
# The role that each word gives in the plain layout, as the name of a subfolder or as a part of a file's name.
_PLAIN = {"left": _LEFT, "right": _RIGHT, "disparity": OCC, "disparities": OCC, "disp": OCC}
_PLAIN_WORD = re.compile(rf"(?<![a-z])({'|'.join(_PLAIN)})(?![a-z])")
# The role of each subfolder: KITTI 2015, KITTI 2012 in colour and in grey, and plain.
_SUBFOLDERS = (
    {"image_2": _LEFT, "image_3": _RIGHT, "disp_occ_0": OCC, "disp_noc_0": NOC},
    {"colored_0": _LEFT, "colored_1": _RIGHT, "disp_occ": OCC, "disp_noc": NOC},
    {"image_0": _LEFT, "image_1": _RIGHT, "disp_occ": OCC, "disp_noc": NOC},
    _PLAIN,
)
_CURE = (
    "Give a KITTI folder (image_2, image_3, disp_occ_0), Middlebury scenes, "
    "or a folder with left, right and disparity subfolders whose files have the same names."
)
_FilesByRole = dict[str, list[Path]]


class _SceneLayout(NamedTuple):
    """The role of each file in a Middlebury scene, and the divisor of its disparities."""

    roles: dict[str, str]
    divisor: Divisor | None


# A scene at a half or a third of its size keeps the numbers of the full size, which is about 1330 or 1800 pixels wide.
# The oldest scenes, which are under 445 pixels wide, store eighths of a pixel.
_SCENE_LAYOUTS = (
    _SceneLayout({"im0": _LEFT, "im1": _RIGHT, "disp0gt": OCC, "disp0": OCC, "mask0nocc": _MASK}, divisor=None),
    _SceneLayout({"view1": _LEFT, "view5": _RIGHT, "disp1": OCC}, divisor=lambda width: max(round(1330 / width), 1)),
    _SceneLayout(
        {"im2": _LEFT, "im6": _RIGHT, "disp2": OCC},
        divisor=lambda width: 8 if width < 445 else max(round(1800 / width), 1),
    ),
)


class _Group(NamedTuple):
    """The files that seem to belong to one frame, before they are checked."""

    name: str
    files: _FilesByRole
    divisor: Divisor | None = None


@dataclass(frozen=True)
class PairFiles:
    """The files of one stereo pair.

    Attributes:
        name: The name of the frame, by which the user chooses it.
        left: The left view.
        right: The right view.
        truths: The disparity map of each region, `OCC` or `NOC`.
        mask: An image that is 255 where both cameras see a pixel.
        divisor: That of the data set, if it has a scale for its disparities.
    """

    name: str
    left: Path
    right: Path
    truths: dict[str, Path]
    mask: Path | None = None
    divisor: Divisor | None = None


def find_pairs(root: Path, needs_truth: bool = True) -> list[PairFiles]:
    """Returns the pairs in and under a folder, sorted by name: those that have ground truth, or else all."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. {_CURE}")
    found = []
    has_views = False
    for folder in islice(_folders(root), _MOST_FOLDERS):
        for group in _groups(folder):
            if OCC in group.files or NOC in group.files or not needs_truth:
                found.append((folder, _pair(group)))
            if _LEFT in group.files and _RIGHT in group.files:
                has_views = True
    if not found and has_views:
        raise InputError(
            f"{root} has stereo pairs but no ground truth, like KITTI's testing folder. Give a folder that has "
            "disparity files, like KITTI's training folder. `hwprof disparity` needs none."
        )
    if not found:
        raise InputError(f"{root} holds no stereo pairs. {_CURE}")
    # Frames that share a name are told apart by their folders.
    counts = Counter(pair.name for _, pair in found)
    pairs = [
        pair if counts[pair.name] == 1 else replace(pair, name=(folder.relative_to(root) / pair.name).as_posix())
        for folder, pair in found
    ]
    return sorted(pairs, key=lambda pair: _natural_order(pair.name))


def find_views(left: Path, right: Path) -> list[PairFiles]:
    """Returns the pairs in a folder of left views and one of right views, whose files have the same names."""
    frames: dict[str, _FilesByRole] = defaultdict(lambda: defaultdict(list))
    for role, folder in ((_LEFT, left), (_RIGHT, right)):
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give two images, two folders, or one folder of pairs.")
        for path in _files(folder):
            frames[_frame_name(path)][role].append(path)
    if not frames:
        raise InputError(f"{left} and {right} hold no images. Give folders of views whose files have the same names.")
    return [_pair(_Group(name or "pair", frames[name])) for name in sorted(frames, key=_natural_order)]


def would_join_the_data(folder: Path, pairs: Sequence[PairFiles]) -> bool:
    """Returns whether files in a folder would be read as views or as ground truth, along with these pairs."""
    view_folders = {view.parent.resolve() for pair in pairs for view in (pair.left, pair.right)}
    folder = folder.resolve()
    has_role = any(folder.name.lower() in roles for roles in _SUBFOLDERS)
    is_beside_views = any(folder.parent in (other, other.parent) for other in view_folders)
    return folder in view_folders or (has_role and is_beside_views)


def _frame_name(path: Path) -> str:
    """Returns a file's name without the word for its role."""
    return _PLAIN_WORD.sub("", path.stem.lower()).strip("_-. ")


def _natural_order(name: str) -> str:
    """Returns a sort key that puts frame 2 before frame 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


def _folders(root: Path) -> Iterator[Path]:
    """Yields the folders that may hold pairs. A folder of one view belongs to its parent."""
    for path, children, _ in os.walk(root, followlinks=True):
        folder = Path(path)
        yield folder
        if len(folder.relative_to(root).parts) >= _MOST_DEPTH:
            children.clear()
            continue
        roles = _subfolder_roles(children)
        children[:] = sorted(name for name in children if name.lower() not in roles and not name.startswith((".", "_")))


def _subfolder_roles(names: Sequence[str]) -> dict[str, str]:
    """Returns the roles in the layout that subfolders with these names follow, or none if they follow no layout."""
    present = {name.lower() for name in names}
    for roles in sorted(_SUBFOLDERS, key=lambda roles: _lacks_truth(roles, present)):
        present_roles = {role for name, role in roles.items() if name in present}
        if len(present_roles) > 1 and (_LEFT in present_roles or roles is _PLAIN):
            return roles
    return {}


def _lacks_truth(roles: dict[str, str], names: set[str]) -> bool:
    """Returns whether none of the names is a ground truth in this layout.

    Further views can make a folder fit two layouts. Sorting by this puts first the one that its ground truth fits.
    """
    return not any(roles.get(name) in (OCC, NOC) for name in names)


def _groups(folder: Path) -> list[_Group]:
    """Returns the files of each frame in a folder."""
    files = _files(folder)
    scene = _middlebury_scene(folder, files)
    return [scene] if scene else _groups_by_name(folder, files)


def _middlebury_scene(folder: Path, files: list[Path]) -> _Group | None:
    stems = {path.stem.lower() for path in files}
    for layout in sorted(_SCENE_LAYOUTS, key=lambda layout: _lacks_truth(layout.roles, stems)):
        by_role: _FilesByRole = defaultdict(list)
        for path in files:
            if role := layout.roles.get(path.stem.lower()):
                by_role[role].append(path)
        if _LEFT in by_role and _RIGHT in by_role:
            return _Group(folder.resolve().name, by_role, layout.divisor)
    return None


def _groups_by_name(folder: Path, files: list[Path]) -> list[_Group]:
    """Groups the files whose role comes from their subfolder or from a word in their name, by the rest of the name."""
    subfolders = [path for path in folder.glob("*") if path.is_dir()]
    subfolder_roles = _subfolder_roles([path.name for path in subfolders])
    members = []
    for subfolder in subfolders:
        if role := subfolder_roles.get(subfolder.name.lower()):
            members += [(role, path) for path in _files(subfolder)]
    for path in files:
        if word := _PLAIN_WORD.search(path.stem.lower()):
            members.append((_PLAIN[word[0]], path))

    frames: dict[str, _FilesByRole] = defaultdict(lambda: defaultdict(list))
    for role, path in members:
        frames[_frame_name(path)][role].append(path)

    groups = []
    for name, by_role in frames.items():
        in_subfolder = any(path.parent != folder for paths in by_role.values() for path in paths)
        # A stray picture with "disparity" in its name is no part of a data set.
        if len(by_role) > 1 or in_subfolder:
            groups.append(_Group(name or folder.resolve().name, by_role))
    return groups


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in _SUFFIXES)


def _pair(group: _Group) -> PairFiles:
    """Returns a group as a pair, or refuses it if a view is missing or a role is ambiguous."""
    files = group.files
    truths = {region: files[region][0] for region in (OCC, NOC) if region in files}
    for role in (_LEFT, _RIGHT):
        if role not in files:
            lone = next(iter(truths.values()), None) or next(iter(files.values()))[0]
            raise InputError(f"{lone} has no {role} image. Add one of that name, or remove it.")
    for paths in files.values():
        if len(paths) > 1:
            raise InputError(f"Both {paths[0]} and {paths[1]} could belong to frame {group.name}. Keep one of them.")
    return PairFiles(
        name=group.name,
        left=files[_LEFT][0],
        right=files[_RIGHT][0],
        truths=truths,
        mask=files[_MASK][0] if _MASK in files else None,
        divisor=group.divisor,
    )
