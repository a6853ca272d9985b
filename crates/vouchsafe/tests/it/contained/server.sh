#!/bin/bash
# An MCP server of the handshake era. Its tool, `run`, runs the shell command in `text`, which may hold no quote.
# Its argument says what it does at `server/discover`: exit, stay silent, or answer with that error code.
echo "service ready"
echo
while IFS= read -r line; do
  [[ $line =~ \"id\":([0-9]+|\"[^\"]*\") ]] || continue
  start="{\"jsonrpc\":\"2.0\",\"id\":${BASH_REMATCH[1]}"
  case $line in
    *'"method":"initialize"'*)
      echo "$start"',"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"shell","version":"1"}}}'
      ;;
    *'"method":"tools/list"'*)
      echo "$start"',"result":{"tools":[{"name":"run","inputSchema":{"type":"object","properties":{"text":{"type":"string"}}}}]}}'
      ;;
    *'"method":"tools/call"'*)
      [[ $line =~ \"text\":\"([^\"]*)\" ]]
      command=${BASH_REMATCH[1]}
      echo "$start"',"result":{"content":[{"type":"text","text":"'"$(eval "$command" 2>&1 </dev/null | tr -cd '[:alnum:] =/.:-')"'"}]}}' &
      ;;
    *)
      [[ $1 == exit ]] && exit
      [[ $1 == silent ]] || echo "$start"',"error":{"code":'"${1:--32601}"',"message":"no"}}'
      ;;
  esac
done
# Like a careless server, it outlives its input.
sleep 600
