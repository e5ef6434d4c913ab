# Sourced by the other scripts. `use_environment DIR PIP_ARGUMENTS...` makes a virtual environment
# with this checkout in it, unless an up-to-date one is there, and puts it on PATH.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

use_environment() {
  local folder=$1 python=${PYTHON:-python3}
  shift
  local wanted
  wanted="$(cksum <pyproject.toml) $PWD $*"
  if [ "$(cat "$folder/installed" 2>/dev/null)" != "$wanted" ]; then
    "$python" -c 'import sys; sys.version_info >= (3, 11) or sys.exit("restride needs Python 3.11 or later; set PYTHON to one")'
    echo "Setting up $folder (once)" >&2
    "$python" -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet --upgrade "pip>=25.1"
    "$folder/bin/python" -m pip install --quiet "$@"
    echo "$wanted" >"$folder/installed"
  fi
  PATH="$PWD/$folder/bin:$PATH"
  python -m restride._stock.build # It does nothing unless the source has changed.
}

# Compiling the stock takes a minute or two, and each environment would do it if none had. So a script
# that sets up several at once calls this first. It needs only restride's own dependencies.
build_stock() (
  use_environment .venv-stock --editable .
)

# The tests need an OpenCL device. Without a driver, PoCL's wheel supplies one on the CPU.
use_dev_environment() {
  local extras=opencl
  [ "$(uname -s)" != Linux ] || extras=opencl,cuda
  use_environment .venv --editable ".[$extras]" --group dev
  python -c 'import sys, restride; sys.exit("opencl:0" not in restride.devices())' ||
    python -m pip install --quiet "pyopencl[pocl]"
}
