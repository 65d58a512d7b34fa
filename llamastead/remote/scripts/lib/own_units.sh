# Functions for our units other than the servers'.

# remove_units PATH...: a template goes with all of its instances.
remove_units() {
    for unit in "$@"; do
        [ -e "$unit" ] || continue
        name=${unit##*/}
        case $name in
            *@.*) systemctl stop "${name%@*}@*.${name##*.}" ;;
            *) systemctl disable --now --quiet "$name" ;;
        esac
        rm "$unit"
        systemctl daemon-reload
    done
}
