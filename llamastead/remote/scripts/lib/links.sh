# Functions that reach a server's workers. A generation's file "workers" has a line for each: the
# address that the server dials, the folder in $LINKS that says how to reach it, what to ask it
# for, and its name.

# ask_worker FOLDER ARGUMENT...: those of ssh.
ask_worker() (
    config=$LINKS/$1/config
    shift
    run_as "$LINK_USER" ssh -F "$config" "$@"
)
