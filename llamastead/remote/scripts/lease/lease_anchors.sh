# The processes above this script, nearest first. Given those of an earlier call as "$@", only the
# first that both share: the one that serves this connection.
# Uses: leases
id=$$
while line=$(process "$id") && [ -n "$line" ]; do
    case " $* " in
        "  ") echo "${line% *}" ;;
        *" ${line% *} "*) echo "${line% *}" && break ;;
    esac
    id=${line#* }
done
exit 0
