#!/bin/sh
# The handler of `buslane work`. Like the other programs, it takes the payload "NAME ACTION", notes
# its start, waits while the file hold-NAME exists, and then does what ACTION says.
read -r name action
echo "$name $BUSLANE_DELIVERY_COUNT $$ $BUSLANE_TOPIC ${BUSLANE_PARTITION_KEY-none}" >>started
# In a child, which must not outlive the worker either.
(while [ -e "hold-$name" ]; do sleep 0.05; done) &
echo $! >"child-$name"
wait
case $action in
fail) exit 3 ;;
exit) kill -KILL $$ ;;
children)
  sleep 600 &
  kill -TERM $!
  wait $!
  [ $? = 143 ]
  ;;
leave-child)
  (while [ -e "hold-left-$name" ]; do sleep 0.05; done) &
  echo $! >"child-$name"
  [ "$name" = good ]
  ;;
terminal) ! read -r _ </dev/tty ;;
esac
