name: patchkit check
description: Fails, with annotations, if a patch is parked, or a hunk does not fit, conflicts, or belongs to no patch.

inputs:
  registry:
    description: The registry's folder, or several, one a line. By default, the one under patches/.
    default: ""
  applied:
    description: Whether the committed tree must be up to date too.
    default: "false"
  strict:
    description: Whether warnings fail too.
    default: "false"
  allow-parked:
    description: Whether a parked patch is only a warning.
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
        ALLOW_PARKED: ${{ inputs.allow-parked }}
      run: |
        check=(check)
        for flag in "applied=$APPLIED" "strict=${STRICT:-false}" "allow-parked=${ALLOW_PARKED:-false}"; do
          case "${flag#*=}" in
            true) check+=("--${flag%%=*}") ;;
            false) ;;
            *) echo "::error::${flag%%=*} must be true or false"; exit 2 ;;
          esac
        done
        status=0
        [[ "$REGISTRIES" = *[![:space:]]* ]] || REGISTRIES=""  # or blank lines alone would check nothing
        while IFS= read -r registry; do
          [ -n "$registry" ] || [ -z "$REGISTRIES" ] || continue
          "$PATCHKIT" ${registry:+"--registry=$registry"} "${check[@]}" || status=$?
        done <<< "$REGISTRIES"
        exit "$status"
