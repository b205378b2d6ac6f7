-- Finds the cheapest routes across a grid, with a binary heap.
local side, seed, costs = 300, 1, {}
for cell = 0, side * side - 1 do
  seed = (seed * 1103515245 + 12345) % 2147483648
  costs[cell] = 1 + seed // 65536 % 9
end

local function push(heap, item)
  local at = #heap + 1
  while at > 1 and heap[at // 2].cost > item.cost do heap[at], at = heap[at // 2], at // 2 end
  heap[at] = item
end

local function pop(heap)
  local top, last, at = heap[1], table.remove(heap), 1
  while 2 * at <= #heap do
    local child = 2 * at
    if child < #heap and heap[child + 1].cost < heap[child].cost then child = child + 1 end
    if heap[child].cost >= last.cost then break end
    heap[at], at = heap[child], child
  end
  if #heap > 0 then heap[at] = last end
  return top
end

for start = 1, tonumber(arg[1]) do
  local best, heap = {[start] = 0}, {{cell = start, cost = 0}}
  while #heap > 0 do
    local here = pop(heap)
    for _, step in ipairs({-side, -1, 1, side}) do
      local cell = here.cell + step
      if costs[cell] and here.cost + costs[cell] < (best[cell] or math.huge) then
        best[cell] = here.cost + costs[cell]
        push(heap, {cell = cell, cost = best[cell]})
      end
    end
  end
  print(best[side * side - 1])
end
