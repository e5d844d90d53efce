name: patchkit check
description: Fails, with annotations, if a hunk does not fit, conflicts, or belongs to no patch.

inputs:
  registry:
    description: The registry's folder, or several, one a line. By default, the one under patches/.
    default: ""
  applied:
    description: Whether the committed tree must be up to date too.
    default: "false"
  strict:
    description: Whether warnings fail too, such as a parked patch.
    default: "false"

runs:
  using: composite
  steps:
    - name: Install patchkit
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/patchkit"
        bin="$RUNNER_TEMP/patchkit/bin"
        [ -d "$bin" ] || bin="$RUNNER_TEMP/patchkit/Scripts"
        "$bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
        echo "PATCHKIT=$bin/patchkit" >> "$GITHUB_ENV"

    - name: Check
      shell: bash
      env:
        REGISTRIES: ${{ inputs.registry }}
        APPLIED: ${{ inputs.applied }}
        STRICT: ${{ inputs.strict }}
      run: |
        check=(check)
        case "$APPLIED" in
          true) check+=(--applied) ;;
          false) ;;
          *) echo "::error::applied must be true or false"; exit 2 ;;
        esac
        case "${STRICT:-false}" in
          true) check+=(--strict) ;;
          false) ;;
          *) echo "::error::strict must be true or false"; exit 2 ;;
        esac
        status=0
        [[ "$REGISTRIES" = *[![:space:]]* ]] || REGISTRIES=""  # or blank lines alone would check nothing
        while IFS= read -r registry; do
          [ -n "$registry" ] || [ -z "$REGISTRIES" ] || continue
          "$PATCHKIT" ${registry:+"--registry=$registry"} "${check[@]}" || status=$?
        done <<< "$REGISTRIES"
        exit "$status"
