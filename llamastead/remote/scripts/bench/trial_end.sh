# Uses: trials
end_trial
