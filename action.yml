name: preflight
description: Checks that this runner can do the job, and if not, says why and how to fix it.
inputs:
  require:
    description: Requirements, separated by commas or lines, such as gpus>=2.
  profile:
    description: A profile in the repository's preflight.toml.
  python:
    description: The job's interpreter, if it is not the python on PATH.
  node-fault-exit:
    description: The exit status to use when the runner itself is at fault.
outputs:
  verdict:
    description: pass, warn, fail or unknown.
    value: ${{ steps.gate.outputs.verdict }}
  exit-code:
    description: preflight's exit status.
    value: ${{ steps.gate.outputs.exit-code }}
  report:
    description: The path of the JSON report.
    value: ${{ steps.gate.outputs.report }}
runs:
  using: composite
  steps:
    - id: gate
      shell: bash
      # The inputs are passed as environment variables, so that the shell never runs anything in them.
      env:
        INPUT_REQUIRE: ${{ inputs.require }}
        INPUT_PROFILE: ${{ inputs.profile }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_NODE_FAULT_EXIT: ${{ inputs.node-fault-exit }}
      run: |
        work=$(mktemp -d "$RUNNER_TEMP/preflight.XXXXXX")
        if ! preflight=$(command -v preflight); then
          # The virtualenv is not added to PATH, so the job's Python is unchanged.
          python3 -m venv "$work/venv"
          "$work/venv/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
          preflight=$work/venv/bin/preflight
        fi
        code=0
        "$preflight" --format github --output "json=$work/report.json" --output "line=$work/line" \
          ${INPUT_REQUIRE:+"--require=$INPUT_REQUIRE"} ${INPUT_PROFILE:+"--profile=$INPUT_PROFILE"} \
          ${INPUT_PYTHON:+"--python=$INPUT_PYTHON"} ${INPUT_NODE_FAULT_EXIT:+"--node-fault-exit=$INPUT_NODE_FAULT_EXIT"} || code=$?
        verdict=unknown
        if [ -e "$work/line" ]; then read -r verdict _ <"$work/line"; fi
        printf 'verdict=%s\nexit-code=%s\nreport=%s\n' "${verdict,,}" "$code" "$work/report.json" >>"$GITHUB_OUTPUT"
        exit "$code"
