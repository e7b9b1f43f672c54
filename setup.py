"""The layout of pip's build, which mirrors CMakeLists.txt so that `ros2 launch` finds either. See pyproject.toml."""

from pathlib import Path

from setuptools import find_packages, setup

NAME = "tt_policy_nodes"


def shared_files(folder):
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return [(f"share/{NAME}/{path.parent}", [str(path)]) for path in files]


config_folders = [path for path in (Path("config"), *Path("config").rglob("*")) if path.is_dir()]
data_packages = {f"{NAME}._{'.'.join(path.parts)}": str(path) for path in (Path("msg"), *config_folders)}

setup(
    packages=[*find_packages(include=[NAME, f"{NAME}.*"]), *data_packages],
    package_dir=data_packages,
    package_data={
        "": ["*.c", "*.cpp", "*.h", "*.txt"],
        f"{NAME}.demo": ["models/*/*"],
        f"{NAME}.driving": ["scenarios/*"],
        **{name: ["*"] for name in data_packages},
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"lib/{NAME}", sorted(str(path) for path in Path("scripts").iterdir() if not path.suffix)),
        *shared_files("launch"),
        *shared_files("config"),
    ],
)
