<proc name="squares">
  <datanode name="given">
    <parameter name="xs" type="dblevec">
      <value><array><data>
        <value><double>1.5</double></value>
        <value><double>2</double></value>
      </data></array></value>
    </parameter>
  </datanode>
  <foreach name="each" nbranch="2" type="double">
    <inline name="square">
      <function name="f">
        <code>def f(x):</code>
        <code>    return x * x</code>
      </function>
      <inport name="x" type="double"/>
      <outport name="y" type="double"/>
    </inline>
  </foreach>
  <inline name="total">
    <script><code>total = sum(ys)</code></script>
    <inport name="ys" type="dblevec"/>
    <outport name="total" type="double"/>
  </inline>
  <datalink>
    <fromnode>given</fromnode> <fromport>xs</fromport>
    <tonode>each</tonode> <toport>SmplsCollection</toport>
  </datalink>
  <datalink>
    <fromnode>each</fromnode> <fromport>evalSamples</fromport>
    <tonode>each.square</tonode> <toport>x</toport>
  </datalink>
  <datalink>
    <fromnode>each.square</fromnode> <fromport>y</fromport>
    <tonode>total</tonode> <toport>ys</toport>
  </datalink>
</proc>
