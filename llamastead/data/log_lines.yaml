# What `llamastead logs` knows of llama-server's log. The patterns must mean the same to Python and
# to grep -E. A line that none of them matches is shown, so a newer llama.cpp loses nothing.

# The bookkeeping of each request, by the source that opens a line: the start of the text after the
# function's name and any slot's id. Only lines of level I are matched. Nearly all come from
# verbosity 4, which the proof needs. A request's timings and its end are left in.
routine:
  slot:
    - '- (skipping|checking sim|copying)'
    - selected slot by
    - sampler (chain|params)
    - processing task
    - saving idle slot
    - clearing prompt with
    - prompt cache save took
    - new prompt,
    - cached n_tokens
    - reusing chunk
    - init sampler,
    - (created|restored|erasing|superseding|erased invalidated) context checkpoint
    - encoding mtmd batch
    - (clearing|keeping) cache for a?lora
    - graphs reused
    - graph reallocs
    - acc per pos
  srv:
    - all slots are idle
    - conv_id=
    - updating prompt cache
    - prompt cache update took
    - 'slot [0-9]+: prompt cache restore took'
    - '- (saving prompt|prompt |cache state|(looking for|found) better prompt|removing obsolete)'
    - checking checkpoint with
    - launching slots for parent task
    - proxying (request|websocket|stream resume) to model
  spec:
    - statistics
    - ngram_mod occupancy
  cmn:
    - (re-)?activated( on new start tag)?, budget=
    - deactivated [(]natural end

# The one that a server with no requests repeats, at each look by the stall check.
idle: 'I srv  update_slots: all slots are idle'

# The lines that follow "sampler params". Each begins with a tab.
sampler: [repeat_last_n, dry_multiplier, top_k, mirostat]

# In a swap group, the router tags a member's lines with the port that it gave to that member.
router:
  spawns: 'spawning server instance with name='
  arguments: 'load: (  |spawning server instance with args)'
