beat
