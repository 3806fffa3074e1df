tosca_definitions_version: tosca_simple_yaml_1_3
description: Longship's own types, which every template may use. See docs/guides/workflows/deployment.md.

capability_types:
  longship.capabilities.Programme:
    derived_from: tosca.capabilities.Root
  longship.capabilities.Objective:
    derived_from: tosca.capabilities.Root

relationship_types:
  longship.relationships.Calls:
    derived_from: tosca.relationships.DependsOn
    valid_target_types: [longship.capabilities.Programme]
  longship.relationships.Evaluates:
    derived_from: tosca.relationships.Root
    valid_target_types: [longship.capabilities.Objective]

node_types:
  longship.nodes.Task:
    derived_from: tosca.nodes.Root
    description: A command or a Python function, which runs to its end.
    properties:
      command: {type: list, required: false}
      function: {type: string, required: false}
      inputs: {type: map, required: false}
      outputs: {type: list, entry_schema: {type: string}, required: false}
      cores: {type: integer, default: 1, constraints: [{greater_or_equal: 1}]}
      memory: {type: scalar-unit.size, required: false}
      timeout: {type: scalar-unit.time, required: false}
    capabilities:
      objective: {type: longship.capabilities.Objective}
    requirements:
      - host:
          capability: tosca.capabilities.Container
          relationship: tosca.relationships.HostedOn
          occurrences: [0, 1]
      - service:
          capability: tosca.capabilities.Node
          relationship: tosca.relationships.ConnectsTo
          occurrences: [0, UNBOUNDED]

  longship.nodes.Solver:
    derived_from: longship.nodes.Task
    description: A task on MPI ranks, coupled to its programmes.
    properties:
      ranks: {type: integer, required: false, constraints: [{greater_or_equal: 1}]}
      launch: {type: map, required: false}
    requirements:
      - programme:
          capability: longship.capabilities.Programme
          relationship: longship.relationships.Calls
          occurrences: [0, UNBOUNDED]

  longship.nodes.Programme:
    derived_from: tosca.nodes.Root
    description: A model, with the fields that it reads and writes.
    properties:
      model: {type: string}
      config: {type: string, required: false}
      inputs: {type: map, required: false}
      outputs: {type: map, required: false}
      bypass: {type: list, required: false}
      fallback: {type: map, required: false}
      backend: {type: string, required: false}
    capabilities:
      programme: {type: longship.capabilities.Programme}

  longship.nodes.Optimiser:
    derived_from: tosca.nodes.Root
    description: Runs its objective for each sample of an algorithm.
    properties:
      algorithm: {type: string}
      inputs: {type: map, required: false}
      sample: {type: string, default: sample}
      score: {type: string, default: result}
      branches: {type: integer, required: false, constraints: [{greater_or_equal: 1}]}
      timeout: {type: scalar-unit.time, required: false}
    requirements:
      - objective:
          capability: longship.capabilities.Objective
          relationship: longship.relationships.Evaluates
          occurrences: [1, 1]
