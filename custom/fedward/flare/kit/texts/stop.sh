
is_alive() {
  [[ -f "$1" ]] && kill -0 "$(cat "$1" 2> /dev/null)" 2> /dev/null
}

# start.sh leaves a loop that restarts the process, unless it finds this file.
end_restarts() {
  is_alive "$WORKSPACE/daemon_pid.fl" && touch "$WORKSPACE/shutdown.fl"
}

if ! is_alive "$WORKSPACE/fedward/pid"; then
  if end_restarts; then
    echo "It will stop within 15 seconds."
  else
    echo "Found nothing running in $WORKSPACE. If it has only just been started, try again."
  fi
  exit 0
fi

end_restarts
touch "$WORKSPACE/fedward/stop"
for _ in {1..150}; do
  if ! is_alive "$WORKSPACE/fedward/pid"; then
    end_restarts  # again, as a job that was starting deletes the file
    echo "Stopped."
    exit 0
  fi
  sleep 0.2
done
echo "It has not stopped after 30 seconds. Check that process $(cat "$WORKSPACE/fedward/pid") is this kit's, and kill it." >&2
exit 1
