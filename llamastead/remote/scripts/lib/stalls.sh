# Functions that tell whether a server gets on with its work. /health is answered by a thread of its
# own, whatever the model does. /metrics is not, and neither wakes a server nor keeps it awake.
# Uses: router
# Sets: worker batches status slowness home

# The CPU time of the thread that computes.
ticks_of() { sed 's/.*) //' "/proc/$1/task/$1/stat" 2>/dev/null | awk '{ print $12 + $13 }'; }

# look_at NAME SECONDS PID. If it has work or does not answer, $worker is the process with the model,
# $batches those that it has done, and $status 000 without an answer. $slowness is its seconds a token.
look_at() {
    home=$(readlink "$LAUNCHERS/llama-$1") worker='' batches=- status='' slowness=''
    at=$(cat "${home%/*}/url")
    for member in $(cat "${home%/*}/members" 2>/dev/null || echo -); do
        [ "$member" = - ] && query='' || query="?model=$member&autoload=false"
        said=$(ask_with_key "$KEYS/$1.key" -m "$2" -w '\n%{http_code}' "$at/metrics$query")
        # Only a timeout: until it has started, nothing listens.
        [ $? = 28 ] && worker=$3
        status=${said##*[!0-9]}
        if [ "$status" = 200 ]; then
            read -r busy batches slowness <<END
$(echo "$said" | awk '{ sub(/^llamacpp:/, ""); is[$1] = $2 } END {
    tokens = is["prompt_tokens_total"]
    print is["requests_processing"] + 0, is["n_decode_total"] "+" is["tokens_predicted_total"],
        (tokens ? is["prompt_seconds_total"] / tokens : "") }')
END
            [ "$busy" = 0 ] || worker=$3
        fi
        [ -z "$worker" ] || [ -z "$query" ] || worker=$(member_pid "$3" "$member" || echo "$3")
        [ -z "$worker" ] && [ "$status" != 200 ] || break
    done
}

# hangs NAME PID, after look_at: a quick verdict, for a process that uses no CPU at all.
hangs() {
    [ -n "$worker" ] || return 1
    # Vulkan sleeps while the card computes, and so does a server while its workers do.
    [ "$status" != 200 ] || ! grep -q GGML_VK_VISIBLE "$home" || return 1
    [ ! -e "${home%/*}/workers" ] || return 1
    first="$worker $batches" before=$(ticks_of "$worker")
    for pause in 0.1 0.2 0.7 1 1 1 1 1 1 1 1 1; do
        sleep "$pause"
        [ "$(ticks_of "$worker")" = "$before" ] || return 1
    done
    look_at "$1" 3 "$2"
    [ "$worker $batches" = "$first" ]
}
