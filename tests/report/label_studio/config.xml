<View>
  <Image name="image" value="$image" zoom="true" maxHeight="65vh" />
  <Choices name="label" toName="image" choice="single" showInline="true">
    <Choice value="＄image &lt;b&gt;&amp; &quot;co&quot;" alias="$image &lt;b&gt;&amp; &quot;co&quot;" hotkey="1" />
    <Choice value="Möwe" hotkey="2" />
    <Choice value="heron" hotkey="3" />
    <Choice value="not mine" hotkey="n" />
  </Choices>
  <TextArea name="new_label" toName="image" placeholder="Or type another class" rows="1" maxSubmissions="1" />
</View>
