#!/bin/sh
# Release a model: convert, edit, verify, sign, publish to S3, and load it by name over HTTP.
#
#     examples/release.sh MODEL NAME VERSION s3://BUCKET/models https://HOST/models release.key release.pub
#
# The web address serves the bucket's files. It needs hubdesc's extras "s3" and "sign", and no Paddle.
# Running it again is a success, so a job that was cut short can simply be repeated.
set -eu
model=${1:?} name=${2:?} version=${3:?} store=${4:?} web=${5:?} private_key=${6:?} public_key=${7:?}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

hubdesc convert "$model" "$work/release"
hubdesc edit "$work/release" --info "name=$name" --info "version=$version" --info license=Apache-2.0
hubdesc verify "$work/release" --finite
hubdesc sign "$work/release" --key "$private_key"
hubdesc publish "$work/release" --store "$store"

# This is all that a user of the model does. The user needs the public key, and no right to the bucket.
python - "$name==$version" "$web" "$public_key" <<'PYTHON'
import sys

import hubdesc

requirement, store, public_key = sys.argv[1:]
module = hubdesc.load(requirement, store=store, public_key=public_key)
print(f"Loaded {requirement}, with {len(module.weights)} tensors and the digest {module.digest}")
PYTHON
